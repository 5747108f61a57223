//! Real Redis, alone or as a Cluster. `REDIS_SERVER` may name Valkey instead.

use std::process::Command;

use redis::FromRedisValue;
use tempfile::TempDir;

use crate::eventually;
use crate::process::{Process, free_port, program};

pub struct Redis {
    pub port: u16,
    pub process: Process,
    command: Command,
    folder: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        Self::with(&[])
    }

    pub fn with(arguments: &[&str]) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let mut command = Command::new(program("REDIS_SERVER", "redis-server"));
        command
            .current_dir(&folder)
            .args([
                "--bind",
                "127.0.0.1",
                "--save",
                "",
                "--repl-diskless-sync-delay",
                "0",
                "--port",
                &port.to_string(),
            ])
            .args(arguments);
        Self {
            port,
            process: Process::serve(&mut command, &folder.path().join("log"), port),
            command,
            folder,
        }
    }

    /// A primary, and a replica that has caught up with it.
    pub fn with_replica() -> (Self, Self) {
        let (primary, replica) = (Self::start(), Self::start());
        replica.follow(&primary);
        (primary, replica)
    }

    pub fn follow(&self, primary: &Self) {
        self.query::<()>(&format!("REPLICAOF 127.0.0.1 {}", primary.port));
        self.await_link();
    }

    pub fn await_link(&self) {
        eventually("the replica follows", || {
            self.query::<String>("INFO replication")
                .contains("master_link_status:up")
        });
    }

    /// Waits until its replica has all that it has.
    pub fn await_replica(&self) {
        let offset = self.info("master_repl_offset");
        let acknowledged = || {
            let info: String = self.query("INFO replication");
            info.split_once(",offset=")?
                .1
                .split(',')
                .next()?
                .parse::<u64>()
                .ok()
        };
        eventually("the replica catches up", || acknowledged() >= Some(offset));
    }

    /// Swaps roles with its replica, and closes no client's connection.
    pub fn hand_over_to(&self, replica: &Self) {
        self.await_replica();
        replica.query::<()>("REPLICAOF NO ONE");
        self.follow(replica);
    }

    fn cluster_node() -> Self {
        let bus = free_port().to_string();
        Self::with(&[
            "--cluster-enabled",
            "yes",
            "--cluster-require-full-coverage",
            "no",
            "--cluster-port",
            &bus,
        ])
    }

    fn meet(&self, other: &Self) {
        let (_, bus): (String, u16) = other.query("CONFIG GET cluster-port");
        self.query::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port));
    }

    /// Adds a node to the Cluster, as a replica of the shard at this place.
    pub fn replica_in_cluster(shards: &[Self], of: usize) -> Self {
        let (replica, id) = (
            Self::cluster_node(),
            shards[of].query::<String>("CLUSTER MYID"),
        );
        for shard in shards.iter() {
            replica.meet(shard);
        }
        eventually("the nodes meet", || {
            replica.query::<String>("CLUSTER NODES").contains(&id)
        });
        replica.query::<()>(&format!("CLUSTER REPLICATE {id}"));
        replica.await_link();
        eventually("all know of the replica", || {
            shards.iter().all(|shard| {
                shard
                    .query::<String>("CLUSTER NODES")
                    .contains(&format!("slave {id}"))
            })
        });
        replica
    }

    /// Three shards without replicas, which go on serving when one is lost.
    pub fn cluster() -> [Self; 3] {
        let shards = [(); 3].map(|()| Self::cluster_node());
        for (at, (shard, (first, last))) in shards
            .iter()
            .zip([(0, 5_460), (5_461, 10_922), (10_923, 16_383)])
            .enumerate()
        {
            shard.query::<()>(&format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
            shard.query::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", at + 1));
        }
        for shard in &shards[1..] {
            shard.meet(&shards[0]);
        }
        let is_ready = |info: String| {
            info.contains("cluster_state:ok") && info.contains("cluster_slots_assigned:16384")
        };
        eventually("the shards meet", || {
            shards
                .iter()
                .all(|shard| is_ready(shard.query("CLUSTER INFO")))
        });
        shards
    }

    /// It comes back with only what `SAVE` has stored.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::serve(
            &mut self.command,
            &self.folder.path().join("log"),
            self.port,
        );
    }

    /// It comes back with nothing, not even what it stored while it was a replica.
    pub fn restart_empty(&mut self) {
        self.process.kill();
        let _ = std::fs::remove_file(self.folder.path().join("dump.rdb"));
        self.restart();
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn connect(&self) -> redis::Connection {
        redis::Client::open(self.url())
            .unwrap()
            .get_connection()
            .unwrap()
    }

    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &str) -> T {
        redis::Cmd::new()
            .arg(command.split(' ').collect::<Vec<_>>())
            .query(&mut self.connect())
            .unwrap()
    }

    /// A number that `INFO` gives.
    pub fn info(&self, name: &str) -> u64 {
        let info: String = self.query("INFO");
        info.lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.parse().ok())
            .unwrap()
    }

    /// The units spent in all the counters of a limit.
    pub fn spent(&self, limit: &str) -> u64 {
        let (seconds, us): (u64, u64) = self.query("TIME");
        let now = dripgate_core::time::CounterTime::from_micros(seconds * 1_000_000 + us);
        let stored = |key: &String| {
            dripgate_redis::decode_counter(&self.query::<Vec<u8>>(&format!("GET {key}")))
        };
        let keys: Vec<String> = self.query(&format!("KEYS dripgate:*:{limit}:*"));
        keys.iter()
            .filter_map(stored)
            .map(|counter| counter.spent(now))
            .sum()
    }

    /// How often clients have sent each of these commands, in all.
    pub fn calls(&self, commands: &[&str]) -> u64 {
        let stats: String = self.query("INFO commandstats");
        let calls = |command: &&str| {
            stats
                .split(&format!("cmdstat_{command}:calls="))
                .nth(1)?
                .split(',')
                .next()?
                .parse::<u64>()
                .ok()
        };
        commands.iter().filter_map(calls).sum()
    }
}
