//! The logic of `vfs_tevring`: which of smbd's file requests are served at once, and a context
//! inside smbd's own loop for the rest.
//!
//! | Module | Job |
//! |---|---|
//! | `exports` | The functions of `c/tevring_vfs.h`, which `c/module.c` calls |
//! | `file` | Reading, writing and flushing one open file |
//! | `runner` | The context, and the jobs that are under way in it |
//! | `back_off` | When writes may be made at once |

// SPDX-License-Identifier: GPL-3.0-or-later

mod back_off;
mod exports;
mod file;
mod runner;
