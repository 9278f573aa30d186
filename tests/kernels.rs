//! Every machine and every level gives the same bits.

mod support;

use nonan::cpu::level;
use support::{Random, Values, call_packed, generate, kernels, unify_nans};

/// Of the results on x86-64 with AVX2, which the Python tests hold to the oracle. It changes when
/// an op is added, or when a faithful kernel changes a last bit.
const DIGEST: u64 = 0x698e_2ec1_eb7f_ebf3;

const LEN: usize = 4099;

/// FNV-1a.
fn digest(bytes: impl IntoIterator<Item = u8>) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.into_iter().fold(0xcbf2_9ce4_8422_2325, step)
}

fn digest_of_each_kernel() -> Vec<(String, u64)> {
    let kinds = [
        Values::Ordinary,
        Values::FewBits,
        Values::Special,
        Values::RawBits,
    ];
    let digests = kernels().map(|(name, kernel)| {
        let mut random = Random(1);
        let results = kinds.map(|values| {
            let array = |_| generate(values, kernel.input, LEN * kernel.input_size, &mut random);
            let mut output = vec![0; LEN * kernel.output_size];
            call_packed(
                kernel,
                &(0..kernel.arity).map(array).collect::<Vec<_>>(),
                &mut output,
            );
            unify_nans(kernel.output, &mut output);
            output
        });
        (name, digest(results.concat()))
    });
    digests.collect()
}

#[test]
fn every_level_gives_the_pinned_bits() {
    for name in level::available() {
        level::select(name).unwrap();
        let digests = digest_of_each_kernel();
        let all = digest(digests.iter().flat_map(|(_, digest)| digest.to_le_bytes()));
        assert_eq!(all, DIGEST, "at level {name}, from {digests:x?}");
        println!("{name}: {all:#x}");
    }
}
