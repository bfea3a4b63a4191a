//! Limits and constants that both Rust and the PostgreSQL routines use. A routine writes `@NAME@`.
#![cfg_attr(not(feature = "postgres"), allow(dead_code))]

macro_rules! constants {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $value:literal;)*) => {
        $($(#[$doc])* pub(crate) const $name: $type = $value;)*

        /// Each constant's placeholder and value.
        pub(crate) const SUBSTITUTIONS: &[(&str, &str)] =
            &[$((concat!("@", stringify!($name), "@"), concat!($value))),*];
    };
}

constants! {
    MAX_DURATION_DAYS: u64 = 36_500;

    MAX_LOCK_NAME_BYTES: usize = 128;
    /// The first key of the two-key advisory locks that mark holders and internal sessions.
    MARKER_LOCK_CLASS: i32 = 1_651_992_676;
    /// The first key of the advisory lock that marks a session of `execute_autonomous`.
    #[allow(dead_code, reason = "only the routines use it")]
    AUTONOMOUS_LOCK_CLASS: i32 = 1_651_992_677;

    DEFAULT_RETRY_COUNT: u32 = 5;
    DEFAULT_RETRY_BACKOFF_MS: u64 = 100;
    DEFAULT_RETRY_MAX_BACKOFF_MS: u64 = 2000;
    DEFAULT_RETRY_LOCK_TIMEOUT_MS: u64 = 2000;
    DEFAULT_JITTER_PERCENT: u8 = 50;

    MAX_KEY_BYTES: usize = 512;
    MAX_LABEL_BYTES: usize = 256;
    MAX_MESSAGE_BYTES: usize = 4096;
    MAX_CHECKPOINT_BYTES: usize = 65536;
    /// How many of a run's first and last beats are kept.
    FIRST_BEAT_COUNT: usize = 100;
    LAST_BEAT_COUNT: usize = 900;
    DEFAULT_KEEP_DAYS: u64 = 30;
    DEFAULT_KEEP_FAILED_DAYS: u64 = 180;
    /// Marks a notice as a logging call.
    LOGGING_CALL_SQLSTATE: &str = "BWR00";

    MAX_QUEUE_NAME_BYTES: usize = 200;
    MAX_PAYLOAD_MIB: usize = 1;
    /// A longer payload is stored in `task_extra`.
    #[cfg_attr(not(feature = "sqlite"), allow(dead_code))]
    MAX_INLINE_BYTES: usize = 512;
    PAYLOAD_SEPARATOR: u8 = 30;
    MAX_UNIQUE_KEY_BYTES: usize = 1000;
    MAX_PRIORITY: i32 = 1000;
    MAX_ATTEMPTS: u32 = 10_000;
    DEFAULT_MAX_ATTEMPTS: u32 = 5;
    LEASE_LOST_SQLSTATE: &str = "BWQ01";
}
