//! The flags of `run` and `scan` that stand for settings. They are built from [`SETTINGS`].

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command};
use trialtap_core::spec::settings::{Flag, Form, MLFLOW, SETTINGS, Setting, SettingValues};
use trialtap_core::spec::{Format, Host, Source, Spec};

use super::Usage;
use super::unquoted::Unquoted;

/// The settings that `run` takes.
pub struct RunSettingFlags(SettingValues);

/// The settings that `scan` takes. Its source is an argument, not a flag.
pub struct ReadingFlags {
    pub format: Format,
    values: SettingValues,
}

impl RunSettingFlags {
    pub(super) fn spec(self) -> Result<Spec, Usage> {
        let values = self.0;
        if matches!(&values.source, Some(Source::File(path)) if path.eq_ignore_ascii_case("stderr"))
        {
            let message = "use --source stdout, which reads both streams, \
                or ./stderr for a file of that name";
            return Err(Usage(message.into()));
        }
        let mut spec = values.into_spec(None).map_err(|clash| Usage(clash.cause))?;
        spec.host = Host::Local;
        Ok(spec)
    }
}

impl ReadingFlags {
    pub(super) fn spec(self, source: Source) -> Result<Spec, Usage> {
        RunSettingFlags(SettingValues { source: Some(source), ..self.values }).spec()
    }
}

/// The settings that are flags of `run`, each with its help.
fn flags_of_run() -> impl Iterator<Item = (&'static Setting, &'static str)> {
    SETTINGS.iter().filter_map(|setting| match setting.flag {
        Flag::Run(help) | Flag::RunAndScan(help) => Some((setting, help)),
        Flag::None => None,
    })
}

fn flags_of_scan() -> impl Iterator<Item = (&'static Setting, &'static str)> {
    flags_of_run().filter(|(setting, _)| matches!(setting.flag, Flag::RunAndScan(_)))
}

/// A setting as clap's flag. Its values are kept as text, for [`read_values`].
fn flag((setting, help): (&'static Setting, &'static str)) -> Arg {
    // Parsing here as well lets clap name the flag and the value in an error.
    let validate =
        |text: &str| (setting.store)(text, &mut SettingValues::default()).map(|()| text.to_owned());
    let flag = Arg::new(setting.name).long(setting.name).help(help);
    let flag = match setting.name == MLFLOW.name {
        true => flag.value_parser(Unquoted(validate)),
        false => flag.value_parser(validate),
    };
    match setting.form {
        Form::Value { placeholder, default } => {
            flag.value_name(placeholder).default_values(default)
        }
        Form::List { item, placeholder, .. } => flag
            .long(item)
            .value_name(placeholder)
            .action(ArgAction::Append)
            .allow_hyphen_values(true),
        Form::Switch => flag.action(ArgAction::Set).num_args(0).default_missing_value("true"),
    }
}

fn read_values(
    flags: impl Iterator<Item = (&'static Setting, &'static str)>,
    matches: &ArgMatches,
) -> Result<SettingValues, clap::Error> {
    let mut values = SettingValues::default();
    for (setting, _) in flags {
        for text in matches.get_many::<String>(setting.name).into_iter().flatten() {
            (setting.store)(text, &mut values)
                .map_err(|cause| clap::Error::raw(ErrorKind::ValueValidation, cause))?;
        }
    }
    Ok(values)
}

impl clap::Args for RunSettingFlags {
    fn augment_args(command: Command) -> Command {
        command.args(flags_of_run().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for RunSettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        read_values(flags_of_run(), matches).map(Self)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl clap::Args for ReadingFlags {
    fn augment_args(command: Command) -> Command {
        command.args(flags_of_scan().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for ReadingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let values = read_values(flags_of_scan(), matches)?;
        Ok(Self { format: values.format.unwrap_or_default(), values })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_becomes_a_flag_with_no_value() {
        let switch = (Setting::named("shell-join").unwrap(), "help");
        let read = |words: &[&str]| {
            let matches = Command::new("run").arg(flag(switch)).get_matches_from(words);
            read_values([switch].into_iter(), &matches).unwrap().shell_join
        };
        assert_eq!(read(&["run", "--shell-join"]), Some(true));
        assert_eq!(read(&["run"]), None);
    }

    #[test]
    fn the_default_in_the_help_is_what_holds_without_the_setting() {
        let command = Command::new("run").args(flags_of_run().map(flag));
        let defaults = read_values(flags_of_run(), &command.get_matches_from(["run"])).unwrap();
        assert!(defaults.format.is_some());
        let without = RunSettingFlags(SettingValues::default()).spec().unwrap();
        assert_eq!(RunSettingFlags(defaults).spec().unwrap(), without);
    }
}
