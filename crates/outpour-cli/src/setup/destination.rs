//! The destination that `--to` stands for.

use outpour::Destination;

use super::Setup;
use crate::{Failure, args::Delivery, config::Target};

impl Setup {
    /// The destination that `--to` names, if it is given. `start` applies unless the config has it.
    pub fn destination(&self, delivery: &Delivery, start: outpour::Start) -> Result<Option<Destination>, Failure> {
        let Some(to) = &delivery.to else { return Ok(None) };
        if let Some(configured) = self.config.destinations.iter().find(|destination| destination.name() == to) {
            return match delivery.name {
                Some(_) => Err(Failure::invalid("--name can't rename a destination of the config")),
                None => Ok(Some(configured.clone())),
            };
        }
        let target = Target::parse(to).map_err(|failure| self.with_names(failure, to).at("--to"))?;
        let name = match (&delivery.name, &target) {
            (Some(name), _) => name.clone(),
            (None, Target::Stdout) => "stdout".into(),
            (None, _) => outpour::sink::default_name(to.trim())?,
        };
        // Its secret, headers and filter would be left out, while its events were used up.
        if self.config.destinations.iter().any(|destination| destination.name() == name) {
            return Err(Failure::invalid(format!(
                "the config has a destination {name:?}; use `--to {name}`, or another --name"
            )));
        }
        let destination = target.into_destination(&name, &self.stdout).start(start);
        destination.validate().map_err(|error| Failure::from(error).at("--name"))?;
        Ok(Some(destination))
    }

    /// What is no URL may be a misspelt name.
    fn with_names(&self, mut failure: Failure, to: &str) -> Failure {
        let names: Vec<_> = self.config.destinations.iter().map(Destination::name).collect();
        match &names[..] {
            _ if to.contains("://") => {}
            [] => failure.message += "; or a name from the config, but that has no destinations",
            names => failure.message += &format!("; or a name from the config: {}", names.join(", ")),
        }
        failure
    }
}
