//! `tevring top --prometheus`, and a strict reading of its format.

use std::collections::{BTreeMap, HashSet};

use crate::command::{json, named, tevring, text};
use crate::publishers::{Folder, Publisher};

pub struct Series {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

/// Fails on whatever Prometheus would refuse.
pub fn parse(text: &str) -> Vec<Series> {
    let (mut all, mut lines, mut seen) = (Vec::new(), text.lines(), HashSet::new());
    let (mut family, mut kind) = ("", "");
    while let Some(line) = lines.next() {
        if let Some(help) = line.strip_prefix("# HELP ") {
            family = help.split_once(' ').unwrap().0;
            kind = lines.next().unwrap().strip_prefix(&format!("# TYPE {family} ")).unwrap();
            assert!(["counter", "gauge", "summary"].contains(&kind));
            assert_eq!(family.ends_with("_total"), kind == "counter");
            assert!(seen.insert(line.to_owned()), "twice: {line}");
            continue;
        }
        let (series, value) = line.rsplit_once(' ').unwrap();
        let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
        let suffix = name.strip_prefix(family).expect(line);
        assert!(suffix.is_empty() || kind == "summary" && ["_sum", "_count"].contains(&suffix));
        let labels = parse_labels(labels.strip_suffix('}').unwrap());
        assert!(seen.insert(format!("{name}{labels:?}")), "twice: {line}");
        all.push(Series { name: name.into(), labels, value: value.parse().unwrap() });
    }
    assert!(text.ends_with('\n'));
    all
}

fn parse_labels(mut text: &str) -> BTreeMap<String, String> {
    let mut labels = BTreeMap::new();
    while !text.is_empty() {
        let (name, rest) = text.split_once("=\"").unwrap();
        assert!(name.bytes().all(|byte| byte.is_ascii_lowercase()), "{text}");
        let (mut letters, mut value) = (rest.chars(), String::new());
        loop {
            match letters.next().unwrap() {
                '"' => break,
                '\\' => value.push(letters.next().filter(|it| "\\\"".contains(*it)).expect(text)),
                letter => value.push(letter),
            }
        }
        assert!(labels.insert(name.into(), value).is_none());
        assert!(matches!(letters.next(), None | Some(',')), "{text}");
        text = letters.as_str();
    }
    labels
}

pub fn the_figures_are_in_base_units() {
    let _folder = Folder::new();
    let _idle = [(); 2].map(|()| Publisher::with_three_handlers());
    let hung = Publisher::hung_in("hung");
    hung.stop();
    let report = json(&mut tevring("top --interval 50ms"));
    let all = parse(&text(&mut tevring("top --prometheus")));
    let values = |name: &str, label: &str, value: &str| -> Vec<f64> {
        let named = all.iter().filter(|it| it.name == format!("tevring_{name}"));
        named.filter(|it| it.labels[label] == value).map(|it| it.value).collect()
    };
    assert_eq!((all[0].name.as_str(), all[0].value), ("tevring_processes", 3.0));
    assert_eq!(values("handler_duration_seconds_count", "handler", "many"), [1000.0; 2]);
    let sum: f64 = values("handler_duration_seconds_sum", "handler", "slow").iter().sum();
    let expected = named(&report["handlers"], "slow")["total_seconds"].as_f64().unwrap();
    assert!((sum - expected).abs() < 1e-9 && (0.04..60.0).contains(&sum), "{sum}");
    assert!(values("handler_duration_seconds", "handler", "hung")[0].is_nan());

    let of_hung = |name| values(name, "pid", &hung.pid.to_string())[0];
    let counts = ["loop_watches", "loop_timers", "loop_tasks", "loop_operations"];
    assert_eq!(counts.map(of_hung), [1.0, 2.0, 3.0, 4.0]);
    assert_eq!(["process_stopped", "loop_events_total"].map(of_hung), [1.0; 2]);
    assert!(of_hung("handler_running_seconds") >= 0.05);
    assert_eq!(of_hung("handler_running_seconds"), of_hung("loop_busy_seconds_total"));
    assert_eq!(values("loop_info", "backend", "epoll"), [1.0; 3]);
    assert!(!text(&mut tevring("top --prometheus --filter slow")).contains("many"));
}
