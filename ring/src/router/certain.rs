//! Calls whose "no" must be final.
//!
//! Workers that were cut off together with this node cannot know that they have been replaced. The
//! store stops their "yes", but a "no" writes nothing, so it takes the keeper's word as well.

use hexhail_protocol::{
    Name, Problem, hold::Acknowledge, marketplace::OwnedCall, ring::Slot, worker::WorkerCall,
};

use super::Router;

impl Router {
    /// As [`Self::ask_owner`], and a refusal is that of the worker in charge.
    pub async fn ask_owner_for_certain<C, T>(&self, call: &C) -> Result<T, Problem>
    where
        C: OwnedCall<Answer = Result<T, Problem>>,
    {
        self.ask_for_certain(call.market(), Slot::of(call.key()), call, |_| false).await
    }

    /// `None` means that the unlock is over for good.
    pub async fn acknowledge(&self, call: &Acknowledge) -> <Acknowledge as WorkerCall>::Answer {
        self.ask_for_certain(call.id.market(), call.id.slot(), call, Option::is_none).await
    }

    async fn ask_for_certain<C, T>(
        &self,
        market: &Name,
        slot: Slot,
        call: &C,
        is_no: fn(&T) -> bool,
    ) -> Result<T, Problem>
    where
        C: WorkerCall<Answer = Result<T, Problem>>,
    {
        loop {
            let asked_in = self.cluster().epoch();
            let answer = self.ask_owner_of(market, slot, call).await?.1;
            let is_no = answer.as_ref().map_or_else(|problem| !problem.code.is_passing(), is_no);
            if !is_no || self.cluster().current_epoch().await? == asked_in {
                return answer;
            }
        }
    }
}
