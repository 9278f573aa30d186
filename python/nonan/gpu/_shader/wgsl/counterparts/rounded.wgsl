// A function of numbers, on $t.

fn ${function}_$t($parameters) -> U$w { return pack_$t(${function}_$w($arguments)); }
