//! Reads and writes counters, a page at a time.

use std::cell::RefCell;
use std::rc::Rc;

use dripgate_core::algorithm::{Counter, Rule};
use dripgate_core::host::{Clock, CounterId, Counters, Metric, Update};
use dripgate_core::policy::{Limit, Policy};
use dripgate_core::time::Now;
use siphasher::sip128;
use smallvec::SmallVec;

use super::entry::{Fingerprint, Owner};
use super::group::{self, GroupIndex};
use super::page::Page;
use super::region::{Region, Regions};
use crate::names::{Name, Record};
use crate::namespace::Namespace;
use crate::vm::Vm;

pub struct Table {
    pub(crate) namespace: Rc<Namespace>,
    pub(super) regions: Regions,
    /// There is one of these for each limit of the policy.
    group_indices: RefCell<Vec<GroupIndex>>,
}

/// This is what the words of a [`CounterId`] mean in this table. Clients cannot predict them.
#[derive(Clone, Copy)]
struct Address {
    /// This chooses the page.
    hash: u64,
    fingerprint: Fingerprint,
    owner: Owner,
}

impl Address {
    fn of(CounterId([hash, fingerprint, owner]): CounterId) -> Self {
        Self {
            hash,
            fingerprint: Fingerprint(fingerprint),
            owner: Owner(owner as u32),
        }
    }

    fn id(self) -> CounterId {
        CounterId([self.hash, self.fingerprint.0, self.owner.0.into()])
    }
}

/// This is a copy of the page of one counter and its siblings, whose changes count once it is committed.
struct PageTransaction<'a> {
    opened_for: Address,
    region: &'a Region,
    name: Name,
    cas: u32,
    page: Page,
    is_changed: bool,
    /// Its changes have forgotten this many live counters.
    forgotten: u64,
}

impl PageTransaction<'_> {
    fn serves(&self, address: Address) -> bool {
        self.opened_for.hash == address.hash
            && self.opened_for.fingerprint.is_sibling(address.fingerprint)
    }

    fn counter(&self, address: Address, rule: &Rule, now: Now) -> Counter {
        self.page
            .counter(address.fingerprint)
            .unwrap_or_else(|| Counter::new(rule, rule.local_time(now)))
    }
}

impl Table {
    /// `default_namespace` stands in where the policy names none.
    pub fn new(vm: Vm, policy: &Policy, default_namespace: &str) -> Self {
        let name = policy.namespace.as_deref().unwrap_or(default_namespace);
        let table = Self {
            namespace: Rc::new(Namespace::new(vm, name, policy.max_keys)),
            regions: Regions::new(policy.max_keys),
            group_indices: RefCell::default(),
        };
        let identities: Vec<u64> = policy.limits.iter().map(|limit| limit.identity).collect();
        table.use_aliases(&policy.limits, &identities);
        table
    }

    /// From now on each limit finds its counters under the alias at its index, which at first is its identity.
    pub(crate) fn use_aliases(&self, limits: &[Limit], aliases: &[u64]) {
        let indices = self.namespace.update_rows(Record::Groups, |groups| {
            group::assign(groups, limits, aliases)
        });
        self.group_indices.replace(indices);
    }

    fn open(&self, address: Address, rule: &Rule) -> PageTransaction<'_> {
        let region = self.regions.of(rule);
        let name = region.page_name(self.namespace.stem, address.hash % region.pages);
        let stored = self.namespace.vm.shared_data.get(name.as_str());
        PageTransaction {
            opened_for: address,
            region,
            name,
            cas: stored.cas,
            page: Page::open_for(stored.value, address.fingerprint),
            is_changed: false,
            forgotten: 0,
        }
    }

    /// Puts the counter in the copy of its page, and says whether that changed the page.
    fn write(
        &self,
        transaction: &mut PageTransaction,
        address: Address,
        counter: &Counter,
        now: Now,
    ) -> bool {
        let region = transaction.region;
        let add_census = |holdings: &mut _| region.add_census(holdings, &self.namespace, now);
        let page = &mut transaction.page;
        let Some(forgotten) = page.put(
            address.fingerprint,
            address.owner,
            counter,
            region.bounds,
            &add_census,
            now,
        ) else {
            return false;
        };
        transaction.is_changed = true;
        transaction.forgotten += forgotten;
        true
    }

    /// Stores the page unless another worker has changed it since it was opened, and says whether it did.
    fn commit(&self, transaction: &PageTransaction) -> bool {
        if !transaction.is_changed {
            return true;
        }
        let vm = &self.namespace.vm;
        let is_stored = vm.shared_data.set(
            transaction.name.as_str(),
            transaction.page.bytes(),
            transaction.cas,
        );
        if is_stored && transaction.forgotten > 0 {
            vm.metrics.record(Metric::Forgotten, transaction.forgotten);
        }
        is_stored
    }
}

impl Counters for Table {
    fn id(&self, limit: usize, digest: u128) -> CounterId {
        let index = self.group_indices.borrow()[limit];
        let mut bytes = [0; 24];
        bytes[..8].copy_from_slice(&index.group.to_le_bytes());
        bytes[8..].copy_from_slice(&digest.to_le_bytes());
        let [low, high] = self.namespace.record().secret;
        let (hash, other_hash) = sip128::SipHasher13::new_with_keys(low, high)
            .hash(&bytes)
            .as_u64();
        Address {
            hash,
            fingerprint: Fingerprint::new(other_hash, index.position),
            owner: index.owner,
        }
        .id()
    }

    fn get(&self, id: CounterId, rule: &Rule) -> (Counter, Now) {
        let address = Address::of(id);
        let transaction = self.open(address, rule);
        let now = self.namespace.now();
        (transaction.counter(address, rule, now), now)
    }

    fn put(&self, id: CounterId, rule: &Rule, counter: &Counter, now: Now) {
        let address = Address::of(id);
        let mut transaction = self.open(address, rule);
        self.write(&mut transaction, address, counter, now);
        self.commit(&transaction);
    }

    /// Each page is read once and written once, however many of the counters it has.
    fn update_together(
        &self,
        updates: &mut [Update],
        change: &mut dyn FnMut(usize, &mut Counter, Now) -> bool,
    ) -> Now {
        let mut transactions = SmallVec::<[PageTransaction; 3]>::new();
        for update in updates.iter() {
            let address = Address::of(update.id);
            if !transactions
                .iter()
                .any(|transaction| transaction.serves(address))
            {
                transactions.push(self.open(address, update.rule));
            }
        }
        let now = self.namespace.now();
        let mut is_accepted = true;
        for (index, update) in updates.iter_mut().enumerate() {
            let address = Address::of(update.id);
            if let Some(transaction) = transactions
                .iter_mut()
                .find(|transaction| transaction.serves(address))
            {
                let mut counter = transaction.counter(address, update.rule, now);
                is_accepted &= change(index, &mut counter, now);
                update.is_stored = !self.write(transaction, address, &counter, now);
            }
        }
        if !is_accepted {
            return now;
        }
        for transaction in &transactions {
            let is_stored = self.commit(transaction);
            for update in updates.iter_mut() {
                if transaction.serves(Address::of(update.id)) {
                    update.is_stored = is_stored;
                }
            }
        }
        now
    }
}
