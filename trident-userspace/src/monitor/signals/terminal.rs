//! Lends the terminal to a command that has made a process group of its own.
//!
//! An interactive shell makes each job lead a process group, so the `setpgid` of a program such as
//! `timeout` normally changes nothing. Below us it would put the program in the background, where
//! it may not read the terminal.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use nix::unistd::{Pid, getpgrp, getpid};
use rustix::fs::{FileType, fstat};
use trident_collect::jobs::Command;

pub struct Terminal {
    file: File,
    /// The group that it was last lent to.
    borrower: Option<Pid>,
}

impl Terminal {
    /// `None` unless we lead our group, and no pipeline in it may need the terminal too.
    pub fn find() -> Option<Self> {
        let output = FileType::from_raw_mode(fstat(io::stdout()).ok()?.st_mode);
        let is_ours = getpgrp() == getpid() && output != FileType::Fifo;
        Some(Self { file: is_ours.then(|| File::open("/dev/tty"))?.ok()?, borrower: None })
    }

    /// Returns whether the command's group has just been given the terminal.
    pub fn lend(&mut self, command: &Command) -> bool {
        let own = command.group().filter(|own| own.as_raw().cast_unsigned() == command.pid());
        let is_lent = own.is_some_and(|own| self.pass(getpgrp(), own));
        if is_lent {
            self.borrower = own;
        }
        is_lent
    }

    pub fn take_back(&mut self) {
        self.borrower.take().map(|borrower| self.pass(borrower, getpgrp()));
    }

    fn pass(&self, from: Pid, to: Pid) -> bool {
        sys::signal::pass_foreground(self.file.as_fd(), from.as_raw(), to.as_raw())
    }
}
