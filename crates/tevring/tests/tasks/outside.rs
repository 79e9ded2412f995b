//! Spawning from elsewhere than a task either works or fails loudly.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::task::Poll;

use futures_lite::future;
use tevring::task::{spawn, spawn_blocking};
use tevring::{Context, Pass};
use tevring_testkit::Setup;

use crate::support::{Count, HOUR, OnDrop, assert_needs_a_task, ms, run, settle};

tests! {
    on_every_setup: [
        spawning_with_no_context_running_panics,
        a_handler_spawns_on_its_context,
        the_innermost_context_takes_the_task,
        what_a_destructor_spawns_during_a_clear_runs_afterwards,
        what_a_destructor_spawns_during_a_drop_is_cancelled,
        the_future_of_block_on_may_spawn_as_it_is_dropped,
    ],
    once: [spawning_during_a_panic_does_not_abort],
}

fn spawn_counting(ran: &Count) {
    let ran = ran.clone();
    drop(spawn(async move { ran.add() }));
}

fn spawns_on_drop(ran: &Count) -> OnDrop<impl FnMut() + use<>> {
    let ran = ran.clone();
    OnDrop(move || spawn_counting(&ran))
}

/// Gives `ctx` a task and a timer, each of which holds a value from `make`.
fn hold<T: 'static>(ctx: &Context, make: impl Fn() -> T) {
    let (first, second) = (make(), make());
    drop(ctx.spawn(async move {
        let _held = first;
        future::pending::<()>().await
    }));
    ctx.after(HOUR, move |_| drop(second)).detach();
    settle(ctx);
}

fn spawning_with_no_context_running_panics(setup: &Setup) {
    let ctx = setup.context();
    assert_needs_a_task(|| spawn(async {}));
    run(&ctx, async {
        assert!(spawn_blocking(|| drop(spawn(async {}))).await.unwrap_err().is_panic());
        Ok(())
    });
    ctx.immediate(|_| resume_unwind(Box::new(()))).detach();
    catch_unwind(AssertUnwindSafe(|| ctx.run())).unwrap_err();
    assert_needs_a_task(|| spawn(async {}));
    drop(ctx);
    assert_needs_a_task(|| spawn(async {}));
}

fn a_handler_spawns_on_its_context(setup: &Setup) {
    let (ctx, ran) = (setup.context(), Count::default());
    let ways: [fn(&Context); 3] = [
        |ctx| ctx.run().unwrap(),
        |ctx| while ctx.run_once().unwrap() != Pass::Empty {},
        |ctx| drop(ctx.run_until(|| false)),
    ];
    for (round, way) in (1..).zip(ways) {
        let [first, second, third] = [(); 3].map(|()| ran.clone());
        ctx.immediate(move |_| spawn_counting(&first)).detach();
        ctx.after(ms(1), move |_| spawn_counting(&second)).detach();
        ctx.remote().unwrap().post(|_| drop(spawn(async {}))).unwrap();
        ctx.submit(tevring::op::Statx::path("/"), move |_, _| spawn_counting(&third)).detach();
        way(&ctx);
        assert_eq!(ran.get(), 3 * round);
    }
}

fn the_innermost_context_takes_the_task(setup: &Setup) {
    let (inner, on_inner, on_outer) = (setup.context(), Count::default(), Count::default());
    let outer = setup.context();
    run(&outer, async {
        let counted = on_inner.clone();
        inner.immediate(move |_| spawn_counting(&counted)).detach();
        inner.run()?;
        assert_eq!(on_inner.get(), 1);
        spawn_counting(&on_outer);
        assert_eq!(inner.step()?, Pass::Empty);
        hold(&inner, || spawns_on_drop(&on_outer));
        drop(inner);
        Ok(())
    });
    outer.run().unwrap();
    assert_eq!(on_outer.get(), 3);
}

fn what_a_destructor_spawns_during_a_clear_runs_afterwards(setup: &Setup) {
    let (ctx, ran) = (setup.context(), Count::default());
    hold(&ctx, || spawns_on_drop(&ran));
    ctx.clear();
    ctx.run().unwrap();
    assert_eq!(ran.get(), 2);
}

fn what_a_destructor_spawns_during_a_drop_is_cancelled(setup: &Setup) {
    let (ctx, drops, cancelled) = (setup.context(), Count::default(), Count::default());
    hold(&ctx, || {
        let (drops, cancelled) = (drops.clone(), cancelled.clone());
        OnDrop(move || {
            assert!(future::block_on(spawn(drops.parked())).unwrap_err().is_cancelled());
            cancelled.add();
        })
    });
    drop(ctx);
    assert_eq!((drops.get(), cancelled.get()), (2, 2));
}

fn the_future_of_block_on_may_spawn_as_it_is_dropped(setup: &Setup) {
    let (ctx, ran) = (setup.context(), Count::default());
    let guard = spawns_on_drop(&ran);
    let holds_to_the_last = poll_fn(move |_| {
        let _held = &guard;
        Poll::Ready(())
    });
    ctx.block_on(holds_to_the_last).unwrap();
    ctx.run().unwrap();
    assert_eq!(ran.get(), 1);
}

fn spawning_during_a_panic_does_not_abort() {
    let handle = Rc::new(Cell::new(None));
    let unwind = || {
        let _guard = OnDrop(|| handle.set(Some(spawn(async {}))));
        resume_unwind(Box::new(()))
    };
    catch_unwind(AssertUnwindSafe(unwind)).unwrap_err();
    assert!(future::block_on(handle.take().unwrap()).unwrap_err().is_cancelled());
}
