"""Writes WGSL for programs. Nothing here needs a device.

WGSL's floats may flush subnormals, drop the sign of zero and assume that NaN never occurs, so
values are kept as bit patterns and all arithmetic is done in integers. `wgsl/` holds that
arithmetic as templates, `library` fills them in, `steps` picks the function for each step, and
`writer` puts the loads and stores around them.
"""
