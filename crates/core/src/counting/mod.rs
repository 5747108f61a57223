//! The one shape of counting, whether it is local or in a fleet: a charge goes in and an outcome comes out.

mod charge;
mod settlement;
mod slots;

pub use charge::{Charge, Outcome, Source};
pub use settlement::{Receipt, Settlement};
pub use slots::Slots;

use crate::time::{Now, WaitTime};

/// The host numbers its requests. No two that are open on one worker have the same number.
pub type RequestId = u32;

/// A request is admitted once at its headers, and again at its body's end if some limit needs that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AdmissionId {
    pub request: RequestId,
    pub part: Part,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Head,
    Body,
}

impl AdmissionId {
    pub fn head(request: RequestId) -> Self {
        Self {
            request,
            part: Part::Head,
        }
    }

    pub fn both(request: RequestId) -> [Self; 2] {
        [Part::Head, Part::Body].map(|part| Self { request, part })
    }
}

/// Every request is looked up several times, so this hashes one word and not two.
impl std::hash::Hash for AdmissionId {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u32(self.request);
    }
}

/// This is the request on whose behalf charges are made.
pub struct Caller {
    pub id: AdmissionId,
    /// It stops waiting for the store then. The first of its charges that goes there sets this.
    pub deadline: Option<WaitTime>,
}

pub trait Counting {
    /// Makes some charges of one request, and returns the time at which it did.
    ///
    /// Each charge comes with an index, under which its outcome is added to `outcomes`. A charge
    /// that gets no outcome was not made, and the caller may try it again.
    fn charge(
        &mut self,
        charges: &[(usize, &Charge)],
        caller: &mut Caller,
        outcomes: &mut Vec<(usize, Outcome)>,
    ) -> Now;

    /// Changes an admitted charge into what it finally comes to.
    fn settle(&mut self, charge: &Charge, receipt: &Receipt, settlement: Settlement);

    /// Tells the charge's counter how many slots this worker has in it, according to [`Slots`].
    fn state_slots(&mut self, charge: &Charge, source: Source);
}
