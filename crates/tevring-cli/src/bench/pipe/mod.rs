//! `tevring bench pipe`: how many one-byte reads a second each way of waiting sustains.

mod contenders;
mod rows;
mod traffic;

use std::rc::Rc;

use self::rows::Row;
use self::traffic::{Pattern, Traffic};
use super::harness::{Benchmark, Comparison, Contender, Label, Labelled, Problem};

pub const EXAMPLES: &str = "\
Examples:
  tevring bench pipe
  tevring bench pipe --workloads one-pipe --rows flags
  tevring bench pipe --rows auto,epoll --rounds 201 --round-length 5ms
  tevring bench pipe --json | jq '.workloads[] | {name, comparisons}'";

pub struct Pipe;

pub struct Workload {
    label: Label,
    pattern: Pattern,
}

impl Labelled for Workload {
    fn label(&self) -> Label {
        self.label
    }
}

const WORKLOADS: &[Workload] = &[
    Workload {
        label: Label {
            name: "one-pipe",
            description: "One pipe, with a write watch and a read watch",
        },
        pattern: Pattern::OnePipe,
    },
    Workload {
        label: Label { name: "tokens-1", description: "1,000 pipes passing 1 token round" },
        pattern: Pattern::Circle { pipes: 1000, tokens: 1 },
    },
    Workload {
        label: Label { name: "tokens-100", description: "1,000 pipes passing 100 tokens round" },
        pattern: Pattern::Circle { pipes: 1000, tokens: 100 },
    },
];

impl Benchmark for Pipe {
    type Workload = Workload;
    type Row = Row;
    type Stage = Rc<Traffic>;

    const NAME: &str = "pipe";
    const UNIT: &str = "bytes";
    const BASELINE: &str = "epoll-fresh";
    const COMPARISONS: &[Comparison] = rows::COMPARISONS;

    fn workloads(&self) -> &[Workload] {
        WORKLOADS
    }

    fn rows(&self) -> &[Row] {
        rows::ROWS
    }

    fn stage(&self, workload: &Workload) -> Result<Rc<Traffic>, Problem> {
        Traffic::open(workload.pattern).map(Rc::new)
    }

    fn contender(&self, traffic: &Rc<Traffic>, row: &Row) -> Result<Box<dyn Contender>, Problem> {
        contenders::for_method(row.method, Rc::clone(traffic))
    }
}
