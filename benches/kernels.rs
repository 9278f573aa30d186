//! The bare kernels, on one thread and from cache, at each SIMD level.

#[path = "../tests/support/mod.rs"]
mod support;

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use nonan::cpu::level;
use nonan::dtype::DType;
use support::{Random, Values, call_packed, generate, kernels};

const LEN: usize = 2048;

fn bare_kernels(criterion: &mut Criterion) {
    for level in level::available() {
        level::select(level).unwrap();
        let mut group = criterion.benchmark_group(*level);
        group.throughput(Throughput::Elements(LEN as u64));
        for (name, kernel) in kernels() {
            let mut random = Random(1);
            let array = |&it: &DType| generate(Values::Ordinary, it, LEN * it.size(), &mut random);
            let arrays: Vec<_> = kernel.inputs().iter().map(array).collect();
            let mut output = vec![0; LEN * kernel.output.size()];
            group.bench_function(name, |bencher| {
                bencher.iter(|| call_packed(kernel, black_box(&arrays), black_box(&mut output)));
            });
        }
        group.finish();
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(20)
        .nresamples(2000)
        .warm_up_time(Duration::from_millis(50))
        .measurement_time(Duration::from_millis(200));
    targets = bare_kernels
}
criterion_main!(benches);
