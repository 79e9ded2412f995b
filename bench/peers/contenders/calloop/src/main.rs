//! calloop, with a level-triggered `Generic` source for each watch.

use anyhow::Result;
use calloop::generic::Generic;
use calloop::timer::{TimeoutAction, Timer};
use calloop::{EventLoop, Interest, Mode, PostAction};
use kit::Task;
use kit::watches::{self, FAR_OFF, Traffic};

fn main() -> Result<()> {
    match Task::from_command_line()? {
        Task::Watches(pattern) => watches::compete(pattern, watch),
        _ => kit::not_entered(),
    }
}

fn watch(traffic: &'static Traffic) -> Result<impl FnMut() -> Result<()>> {
    let mut event_loop = EventLoop::<()>::try_new()?;
    let handle = event_loop.handle();
    let timer = handle.insert_source(Timer::from_duration(FAR_OFF), |_, _, _| TimeoutAction::Drop);
    timer.map_err(|refusal| refusal.error)?;
    for (index, watched) in traffic.watches().enumerate() {
        let interest = if watched.for_writing { Interest::WRITE } else { Interest::READ };
        let source = Generic::new(watched.fd, interest, Mode::Level);
        let inserted = handle.insert_source(source, move |_, _, _| {
            traffic.handle(index);
            Ok(PostAction::Continue)
        });
        inserted.map_err(|refusal| refusal.error)?;
    }
    Ok(move || {
        while !traffic.is_done() {
            event_loop.dispatch(None, &mut ())?;
        }
        Ok(())
    })
}
