//! What the store keeps for others without reading it: the cluster record, checkpoints, profiles.

use std::sync::Arc;

use hexhail_protocol::{Code, Name, trip::*};

use super::{Class, Command, check_epoch, listings, refuse};
use crate::{
    books::{Books, Halt},
    record::{ClusterEntry, DriverProfile, Record, RiderProfile},
};

pub struct LoadCluster(pub Name);

impl Command for LoadCluster {
    type Output = Option<Arc<ClusterEntry>>;
    const CLASS: Class = Class::Vital;

    fn decide(&self, books: &mut Books) -> Result<Self::Output, Halt> {
        books.get(&self.0)
    }
}

pub struct SaveCluster(pub Arc<ClusterEntry>);

impl Command for SaveCluster {
    type Output = ();
    const CLASS: Class = Class::Vital;

    fn decide(&self, books: &mut Books) -> Result<(), Halt> {
        let record = Record::Cluster(Arc::clone(&self.0));
        books.write(record.key(), Some(record));
        Ok(())
    }
}

impl Command for LoadCheckpoint {
    type Output = Option<Arc<Checkpoint>>;
    const CLASS: Class = Class::Read;

    fn decide(&self, books: &mut Books) -> Result<Self::Output, Halt> {
        books.get(&(self.market.clone(), self.name.clone()))
    }
}

impl Command for SaveCheckpoint {
    type Output = u64;
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<u64, Halt> {
        let Self { market, name, epoch, replaces, value } = self;
        check_text("value", Some(value), CHECKPOINT_BYTES_MAX)?;
        let kept = books.get::<Checkpoint>(&(market.clone(), name.clone()))?;
        let version = kept.as_ref().map_or(0, |kept| kept.version);
        if kept.is_some_and(|kept| version - 1 == *replaces && kept.value == *value) {
            return Ok(version);
        }
        check_epoch(books, market, *epoch)?;
        if version != *replaces {
            return refuse(Code::Conflict, format!("replaces: the checkpoint is at {version}"));
        }
        let (market, name, value) = (market.clone(), name.clone(), value.clone());
        Ok(books.put(Checkpoint { market, name, version: version + 1, value }).version)
    }
}

impl Command for GetProfile {
    type Output = Option<Arc<Profile>>;
    const CLASS: Class = Class::Read;

    fn decide(&self, books: &mut Books) -> Result<Self::Output, Halt> {
        Ok(match self.0.clone() {
            Person::Rider(id) => books.get::<RiderProfile>(&id)?.map(|kept| kept.profile.clone()),
            Person::Driver(market, id) => {
                books.get::<DriverProfile>(&(market, id))?.map(|kept| kept.profile.clone())
            }
        })
    }
}

impl Command for SaveProfile {
    type Output = ();
    const CLASS: Class = Class::New;

    fn decide(&self, books: &mut Books) -> Result<(), Halt> {
        self.profile.validate()?;
        let profile = Arc::clone(&self.profile);
        match self.of.clone() {
            Person::Rider(id) => drop(books.put(RiderProfile { id, profile })),
            Person::Driver(market, id) => {
                listings::show_profile(books, &market, &id, &profile);
                books.put(DriverProfile { market, id, profile });
            }
        }
        Ok(())
    }
}
