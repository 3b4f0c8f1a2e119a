//! Panics through probed frames, one of which has something to drop.

use std::hint::black_box;

struct Guard(u32);

impl Drop for Guard {
    fn drop(&mut self) {
        println!("dropped {}", self.0);
    }
}

#[inline(never)]
fn check(value: u32) -> u32 {
    assert!(black_box(value) % 3 != 2);
    value
}

#[inline(never)]
fn guarded(value: u32) -> u32 {
    let _guard = Guard(value);
    check(value) + 1
}

fn main() {
    std::panic::set_hook(Box::new(|_| println!("panicking")));
    for value in 0..black_box(6) {
        println!("{:?}", std::panic::catch_unwind(|| guarded(value)).ok());
    }
}
