//! Groups with `group.protocol=consumer`.
