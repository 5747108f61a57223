//! The counters that a process's workers share.

use crate::algorithm::{Counter, Holder, Rule, Step};
use crate::time::{CounterTime, Now};

/// This names a counter within one process. Its words mean something only to the [`Counters`] that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CounterId(pub [u64; 3]);

/// This is one counter's part in [`Counters::update_together`].
pub struct Update<'a> {
    pub id: CounterId,
    pub rule: &'a Rule,
    /// The update sets this if the stored counter is as the change left it.
    pub is_stored: bool,
}

impl<'a> Update<'a> {
    pub fn new(id: CounterId, rule: &'a Rule) -> Self {
        Self {
            id,
            rule,
            is_stored: false,
        }
    }
}

/// A counter that is not stored is a fresh one, so one whose [`Counter::time_to_live`] is over may be dropped.
///
/// The methods that hand out counters also say what time it is. They must read the clock after the
/// counters, because only then is it no earlier than that of the worker who wrote them.
pub trait Counters {
    /// Names the counter that the limit with this index has for the key with this digest.
    fn id(&self, limit: usize, digest: u128) -> CounterId;

    fn get(&self, id: CounterId, rule: &Rule) -> (Counter, Now);

    /// Replaces the counter, unless another worker writes at the same moment.
    fn put(&self, id: CounterId, rule: &Rule, counter: &Counter, now: Now);

    /// Calls `change` once for each update, in order, with its index and a copy of its counter.
    ///
    /// The copies are stored only if `change` returns true for all of them. Each is stored
    /// atomically, but one may fail because another worker wrote first, while the others succeed.
    fn update_together(
        &self,
        updates: &mut [Update],
        change: &mut dyn FnMut(usize, &mut Counter, Now) -> bool,
    ) -> Now;
}

impl dyn Counters + '_ {
    /// Changes one counter atomically. `change` runs again if another worker wrote first, so each
    /// repeat means that somebody made progress.
    pub fn update<T>(
        &self,
        id: CounterId,
        rule: &Rule,
        mut change: impl FnMut(&mut Counter, CounterTime) -> T,
    ) -> T {
        loop {
            let mut updates = [Update::new(id, rule)];
            let mut result = None;
            self.update_together(&mut updates, &mut |_, counter, now| {
                result = Some(change(counter, rule.local_time(now)));
                true
            });
            if updates[0].is_stored
                && let Some(result) = result
            {
                return result;
            }
        }
    }

    /// Carries out the steps atomically.
    pub fn apply(&self, id: CounterId, rule: &Rule, holder: Holder, steps: &[Step]) {
        if steps.is_empty() {
            return;
        }
        self.update(id, rule, |counter, now| {
            for step in steps {
                counter.apply(*step, rule, holder, now);
            }
        });
    }
}
