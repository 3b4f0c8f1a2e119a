//! Checks the ring's protocol under every interleaving and every ordering that atomics allow.

use loom::{
    cell::UnsafeCell,
    sync::{
        Arc, Condvar, Mutex,
        atomic::{self, AtomicU32, AtomicU64, Ordering},
    },
    thread,
};
use rocsys_runtime::shared::{Control, Word};

const CAPACITY: u64 = 2;
const RECORDS: u64 = 4;

#[derive(Default)]
struct Modelled<Atomic>(Atomic);

macro_rules! word {
    ($atomic:ty, $value:ty) => {
        impl Word<$value> for Modelled<$atomic> {
            fn get(&self, order: Ordering) -> $value {
                self.0.load(order)
            }

            fn set(&self, value: $value, order: Ordering) {
                self.0.store(value, order);
            }

            fn fence() {
                atomic::fence(Ordering::SeqCst);
            }
        }
    };
}

word!(AtomicU64, u64);
word!(AtomicU32, u32);

#[derive(Default)]
struct Ring {
    control: Control<Modelled<AtomicU64>, Modelled<AtomicU32>>,
    records: [UnsafeCell<u64>; CAPACITY as usize],
    /// A futex with no timeout, so that a lost wake-up is a deadlock.
    futex: (Mutex<()>, Condvar),
}

impl Ring {
    fn write(&self, head: u64) {
        while self.control.used(head) == CAPACITY {
            if self.control.used_once_waiting(head) == CAPACITY {
                let kernel = self.futex.0.lock().unwrap();
                if self.control.is_writer_waiting() {
                    drop(self.futex.1.wait(kernel));
                }
            }
        }
        #[allow(unsafe_code)]
        // SAFETY: loom fails the test if this races.
        self.records[(head % CAPACITY) as usize].with_mut(|record| unsafe { *record = head + 100 });
        self.control.publish(head + 1);
    }

    fn read(&self, tail: u64) -> u64 {
        while self.control.published() == tail {
            thread::yield_now();
        }
        #[allow(unsafe_code)]
        // SAFETY: as above.
        let record = self.records[(tail % CAPACITY) as usize].with(|record| unsafe { *record });
        if self.control.release(tail + 1) {
            self.control.stop_waiting();
            drop(self.futex.0.lock());
            self.futex.1.notify_one();
        }
        record
    }
}

#[test]
fn records_arrive_whole_and_in_order_and_a_waiting_writer_is_woken() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let ring = Arc::new(Ring::default());
        let shared = Arc::clone(&ring);
        let writer = thread::spawn(move || (0..RECORDS).for_each(|head| shared.write(head)));
        assert!((0..RECORDS).map(|tail| ring.read(tail)).eq(100..100 + RECORDS));
        writer.join().unwrap();
    });
}
