//! After the interrupt that a CPU sends itself, for a [wait](crate::sampler::wait) that it has
//! chosen or a [counter's overflow](crate::sampler::overflow).
//!
//! After, because until the kernel has begun the interrupt's work it takes a request for another
//! as met (`irq_work_claim`), and an overflow can come at any time.

use aya_ebpf::{EbpfContext, macros::raw_tracepoint, programs::RawTracePointContext};

use crate::sampler::{overflow, wait};

#[raw_tracepoint]
fn trident_interrupt(context: RawTracePointContext) -> i32 {
    overflow::send_noted(context.as_ptr());
    overflow::send_late(context.as_ptr());
    wait::send_chosen(context.as_ptr());
    0
}
