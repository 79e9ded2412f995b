//! `tevring bench pipe`: how many one-byte reads a second each way of waiting sustains.

mod contenders;
mod operations;
mod rows;
mod traffic;

use std::rc::Rc;

use self::rows::Row;
use self::traffic::{Pattern, Traffic};
use super::harness::{Benchmark, Comparison, Contender, Named, Problem};

pub const EXAMPLES: &str = "\
Examples:
  tevring bench pipe
  tevring bench pipe --workloads one-pipe --rows flags
  tevring bench pipe --rows auto,epoll --rounds 201 --round-length 5ms
  tevring bench pipe --json | jq '.workloads[] | {name, comparisons}'";

pub struct Pipe;

type Workload = Named<Pattern>;

#[rustfmt::skip]
const WORKLOADS: &[Workload] = &[
    Named::new("one-pipe", Pattern::OnePipe, "One pipe, with a write watch and a read watch"),
    Named::new("tokens-1", Pattern::Circle { pipes: 1000, tokens: 1 }, "1,000 pipes passing 1 token round"),
    Named::new("tokens-100", Pattern::Circle { pipes: 1000, tokens: 100 }, "1,000 pipes passing 100 tokens round"),
];

impl Benchmark for Pipe {
    type Workload = Workload;
    type Row = Row;
    type Fixture = Rc<Traffic>;

    const NAME: &str = "pipe";
    const WORKLOADS: &[Workload] = WORKLOADS;
    const ROWS: &[Row] = rows::ROWS;
    const UNIT: &str = "bytes";
    const BASELINE: &str = "epoll-fresh";
    const COMPARISONS: &[Comparison] = rows::COMPARISONS;

    fn fixture(&self, workload: &Workload) -> Result<Rc<Traffic>, Problem> {
        Traffic::open(workload.spec).map(Rc::new)
    }

    fn contender(&self, traffic: &Rc<Traffic>, row: &Row) -> Result<Box<dyn Contender>, Problem> {
        contenders::for_method(row.spec, Rc::clone(traffic))
    }
}
