//! `heavy` does three times the work of `light`, each in a loop that is inlined into it.

use std::hint::black_box;

const LENGTH: u64 = 1_000_000;

fn chain(mut x: f64, steps: u64) -> f64 {
    // the loop is next
    for _ in 0..steps {
        x = x * 0.999 + 1.0;
    }
    x
}

#[inline(never)]
fn heavy(x: f64) -> f64 {
    chain(x, black_box(3 * LENGTH))
}

#[inline(never)]
fn light(x: f64) -> f64 {
    chain(x, black_box(LENGTH))
}

fn main() {
    println!("{}", (0..150).fold(0.0, |x, _| light(heavy(x))));
}
