struct Checkpoint { number: u32, follows_copies: u32 }

struct Ledger { passed: u32, stamp: u32 }

@group(0) @binding(0) var<uniform> checkpoint: Checkpoint;
@group(0) @binding(1) var<storage, read_write> ledger: Ledger;

@compute @workgroup_size(1)
fn main() {
    let copies_ran = (checkpoint.follows_copies == 0u) | (ledger.stamp == checkpoint.number);
    if copies_ran & (ledger.passed + 1u == checkpoint.number) {
        ledger.passed = checkpoint.number;
    }
}
