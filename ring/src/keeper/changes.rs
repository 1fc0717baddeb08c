//! What an operator's ring command asks of the members.

use std::collections::BTreeMap;

use hexhail_protocol::{
    Code, Name, Problem,
    admin::RingChange,
    ring::{Member, Weight, Wish},
};

type Members = BTreeMap<Name, Member>;

/// Asking again for what already holds changes nothing, so a command is safe to repeat. Only
/// the removal of a dead worker is answered otherwise the second time, as `not_found`.
pub(super) fn apply(change: &RingChange, members: &mut Members) -> Result<(), Problem> {
    match change {
        RingChange::Add { name } => running(members, name)?.wish = Wish::Serve,
        RingChange::Remove { name } if members.get(name).is_some_and(|member| !member.alive) => {
            members.remove(name);
        }
        RingChange::Remove { name } => {
            let was = std::mem::replace(&mut running(members, name)?.wish, Wish::Standby);
            if was == Wish::Serve && !members.values().any(Member::is_wanted) {
                let detail = format!("{name} is the last active worker; add another first");
                return Err(Code::LastWorker.because(detail));
            }
        }
        RingChange::Resize { workers } => resize(members, *workers as usize)?,
        RingChange::Weight { name, weight } => {
            let weight = Weight::new(*weight).map_err(|bad| Code::Invalid.because(bad))?;
            running(members, name)?.weight = weight;
        }
    }
    Ok(())
}

fn is_staying(member: &Member) -> bool {
    member.alive && member.wish != Wish::Leave
}

fn running<'a>(members: &'a mut Members, name: &Name) -> Result<&'a mut Member, Problem> {
    let known = members.keys().map(Name::as_str).collect::<Vec<_>>().join(", ");
    match members.get_mut(name) {
        Some(member) if is_staying(member) => Ok(member),
        Some(_) => Err(Code::Conflict.because(format!("{name} has stopped; start it first"))),
        None => {
            Err(Code::NotFound.because(format!("no worker is named {name}; there are: {known}")))
        }
    }
}

fn resize(members: &mut Members, count: usize) -> Result<(), Problem> {
    if count == 0 {
        return Err(Code::LastWorker.because("the last active worker cannot be removed"));
    }
    let mut pool: Vec<_> = members.iter_mut().filter(|(_, member)| is_staying(member)).collect();
    if count > pool.len() {
        let running = pool.len();
        return Err(Code::Conflict.because(format!(
            "{count} workers were asked for and only {running} run; start more with --standby"
        )));
    }
    // Active ones first, so that no more move than must.
    pool.sort_by_key(|(name, member)| (!member.is_wanted(), name.natural_order()));
    for (rank, (_, member)) in pool.into_iter().enumerate() {
        member.wish = if rank < count { Wish::Serve } else { Wish::Standby };
    }
    Ok(())
}
