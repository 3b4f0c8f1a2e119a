use crate::Names;
use std::{array, thread, time::Duration};
use tracy_client::Client;

#[unsafe(no_mangle)]
extern "C" fn peer_start() {
    Client::start();
    while !Client::is_connected() {
        thread::sleep(Duration::from_millis(1));
    }
}

#[unsafe(no_mangle)]
extern "C" fn peer_ranges(names: &Names, count: usize) {
    let client = Client::start();
    let names: [&str; 64] = array::from_fn(|at| str::from_utf8(&names[at][..24]).unwrap());
    for index in 0..count {
        drop(client.clone().span_alloc(Some(names[index % names.len()]), "", "", 0, 0));
    }
}

/// The client sends what is left when the program exits.
#[unsafe(no_mangle)]
extern "C" fn peer_finish() {}
