//! `tevring probe`.

use tevring::Feature;

use crate::support::{
    assert_fields, items, json, named, refuse_io_uring, says, skip_without, tevring, text,
};

pub fn json_keeps_its_fields() {
    let report = json(&mut tevring("probe"));
    assert_fields(&report, "schema_version tevring_version kernel auto_waits_in io_uring features");
    assert_fields(&report["io_uring"], "usable reason errno advice");
    assert_eq!(report["schema_version"], 1);
    assert_eq!(report["kernel"], rustix::system::uname().release().to_str().unwrap());
    assert_eq!(report["auto_waits_in"], "epoll");
    assert_eq!(report["io_uring"]["usable"], tevring::probe().unwrap().io_uring().is_ok());
    assert_eq!(items(&report["features"]).len(), Feature::ALL.len());
    for feature in items(&report["features"]) {
        assert_fields(feature, "name status first_kernel summary");
    }
}

pub fn text_lists_every_feature() {
    let printed = text(&mut tevring("probe"));
    for feature in items(&json(&mut tevring("probe"))["features"]) {
        let line = ["name", "status", "first_kernel", "summary"]
            .map(|field| feature[field].as_str().unwrap());
        assert!(says(&printed, &line.join(" ")), "no {line:?} in:\n{printed}");
    }
}

pub fn a_disabled_feature_says_so() {
    skip_without(Feature::DeferTaskrun);
    let report = json(tevring("probe").env("TEVRING_DISABLE", "DEFER_TASKRUN"));
    assert_eq!(named(&report["features"], "defer_taskrun")["status"], "disabled");
    assert_eq!(named(&report["features"], "single_issuer")["status"], "present");
}

pub fn a_refused_ring_gets_advice() {
    skip_without(Feature::IoUring);
    refuse_io_uring();
    let report = json(&mut tevring("probe"));
    let ring = &report["io_uring"];
    assert_eq!(ring["usable"], false);
    assert_eq!(ring["errno"], libc::EPERM);
    assert_eq!(report["auto_waits_in"], "epoll");
    assert_eq!(named(&report["features"], "defer_taskrun")["status"], "absent");

    let printed = text(&mut tevring("probe"));
    assert!(says(&printed, "io_uring: unusable") && printed.contains("seccomp"), "{printed}");
    for field in ["reason", "advice"] {
        assert!(says(&printed, ring[field].as_str().unwrap()), "{printed}");
    }
}
