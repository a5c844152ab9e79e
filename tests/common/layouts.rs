//! Runs tests on both layouts of a server's threads.

/// Makes two tests of each function that takes [`Threads`](crate::common::Threads).
macro_rules! on_both_layouts {
    ($($test:ident),+ $(,)?) => {
        mod one_core {
            $(#[test] fn $test() { super::$test(crate::common::Threads::Shared) })+
        }
        mod several_threads {
            $(#[test] fn $test() { super::$test(crate::common::Threads::Several) })+
        }
    };
}
