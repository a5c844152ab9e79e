//! The real `src/ring`, without its own tests. The test of its private pool is here.

#[path = "../../src/ring/ends.rs"]
mod ends;
#[path = "../../src/ring/fabric.rs"]
mod fabric;
#[path = "../../src/ring/pool.rs"]
mod pool;
#[path = "../../src/ring/reader.rs"]
mod reader;
#[path = "../../src/ring/ready.rs"]
mod ready;
#[path = "../../src/ring/record.rs"]
mod record;
#[path = "../../src/ring/shared/mod.rs"]
#[allow(unused_imports)]
mod shared;
#[path = "../../src/ring/wake.rs"]
mod wake;
#[path = "../../src/ring/writer/mod.rs"]
mod writer;

pub(crate) use ends::{Rings, Writers};
pub(crate) use fabric::{Fabric, Lane, Sizes, Slot};
pub(crate) use reader::{Reader, Report};
pub(crate) use record::LossCause;
pub(crate) use shared::{Piece, PipeWriter, SegmentReader, SegmentSizes, Segments};
pub(crate) use wake::{Doorbell, WakeQueue};

#[test]
fn the_pool_never_gives_one_block_to_two_threads() {
    crate::model(|| {
        let pool = std::sync::Arc::new(pool::Pool::new(2, 1).unwrap());
        [pool.allocate(0), pool.allocate(0)]
            .map(Option::unwrap)
            .into_iter()
            .for_each(|block| pool.free(block, block, 1, 0));
        // Taking both and returning the first is what would fool a pop that compared only the top.
        let other = std::sync::Arc::clone(&pool);
        let other = loom::thread::spawn(move || {
            let (first, second) = (other.allocate(0), other.allocate(0));
            first.into_iter().for_each(|block| other.free(block, block, 1, 0));
            second
        });
        let mut held: Vec<_> =
            [pool.allocate(0), other.join().unwrap()].into_iter().flatten().collect();
        held.extend(std::iter::from_fn(|| pool.allocate(0)).take(3));
        held.sort_unstable();
        assert_eq!(held, [1, 2]);
    });
}
