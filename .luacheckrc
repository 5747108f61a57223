std = "lua51"
-- crates/redis/src/scripts.rs fills in the last three.
read_globals = { "redis", "struct", "KEYS", "ARGV", "RUST", "STEP", "KIND" }
