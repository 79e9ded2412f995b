//! Wall-clock times: the `tevent_timeval_*` helpers, and conversion to nanoseconds.

use std::cmp::Ordering;
use std::ffi::c_int;
use std::ptr;

use libc::{suseconds_t, time_t, timeval};

const MICROS_PER_SECOND: i64 = 1_000_000;
const NANOS_PER_MICRO: i64 = 1_000;

pub(crate) const ZERO: timeval = timeval { tv_sec: 0, tv_usec: 0 };

/// Nanoseconds since 1970, saturating. `tv_usec` may be out of range or negative.
#[inline]
pub(crate) fn to_nanos(time: timeval) -> i64 {
    let micros = i128::from(time.tv_sec) * i128::from(MICROS_PER_SECOND) + i128::from(time.tv_usec);
    (micros * i128::from(NANOS_PER_MICRO)).clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// Field by field: excess microseconds are not carried first.
fn compare(first: &timeval, second: &timeval) -> Ordering {
    (first.tv_sec, first.tv_usec).cmp(&(second.tv_sec, second.tv_usec))
}

#[unsafe(no_mangle)]
extern "C" fn tevent_timeval_zero() -> timeval {
    ZERO
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn tevent_timeval_current() -> timeval {
    let mut now = ZERO;
    // SAFETY: `now` is writable, and the time zone is optional.
    unsafe { libc::gettimeofday(&mut now, ptr::null_mut()) };
    now
}

#[unsafe(no_mangle)]
extern "C" fn tevent_timeval_current_ofs(seconds: u32, micros: u32) -> timeval {
    tevent_timeval_add(&tevent_timeval_current(), seconds, micros)
}

#[unsafe(no_mangle)]
extern "C" fn tevent_timeval_set(seconds: u32, micros: u32) -> timeval {
    timeval { tv_sec: seconds as time_t, tv_usec: micros as suseconds_t }
}

#[unsafe(no_mangle)]
#[allow(clippy::useless_conversion, reason = "the fields are narrower on 32-bit targets")]
extern "C" fn tevent_timeval_add(time: &timeval, seconds: u32, micros: u32) -> timeval {
    let micros = i64::from(time.tv_usec).saturating_add(micros.into());
    let seconds = i64::from(seconds) + micros / MICROS_PER_SECOND;
    timeval {
        tv_sec: time.tv_sec.saturating_add(seconds as time_t),
        tv_usec: (micros % MICROS_PER_SECOND) as suseconds_t,
    }
}

#[unsafe(no_mangle)]
extern "C" fn tevent_timeval_until(from: &timeval, to: &timeval) -> timeval {
    if compare(from, to).is_ge() {
        return ZERO;
    }
    let tv_sec = to.tv_sec.saturating_sub(from.tv_sec);
    let tv_usec = to.tv_usec.saturating_sub(from.tv_usec);
    if tv_usec < 0 {
        timeval { tv_sec: tv_sec - 1, tv_usec: tv_usec + MICROS_PER_SECOND as suseconds_t }
    } else {
        timeval { tv_sec, tv_usec }
    }
}

#[unsafe(no_mangle)]
extern "C" fn tevent_timeval_compare(first: &timeval, second: &timeval) -> c_int {
    compare(first, second) as c_int
}

#[unsafe(no_mangle)]
extern "C" fn tevent_timeval_is_zero(time: &timeval) -> bool {
    compare(time, &ZERO).is_eq()
}
