//! The values of flags that choose from an enum, and their help. They stand here, and not in a
//! derive, so that only the command line depends on clap.

use clap::{ValueEnum, builder::PossibleValue};

use crate::{
    admission::{BypassResponse, FreeQuota},
    placement::{OnDoubt, OnUnknown},
};

macro_rules! choices {
    ($type:ty { $($variant:ident = $name:expr => $help:literal,)* }) => {
        impl ValueEnum for $type {
            fn value_variants<'a>() -> &'a [Self] {
                &[$(Self::$variant),*]
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                let all = [$((Self::$variant, $name, $help)),*];
                let (_, name, help) = all.into_iter().find(|it| it.0 == *self)?;
                Some(PossibleValue::new(name).help(help))
            }
        }
    };
}
pub(super) use choices;

choices!(OnUnknown {
    Admit = Self::Admit.name() => "Queue and release it, with a warning",
    Hold = Self::Hold.name() => "Hold it until its images can be judged",
});

choices!(OnDoubt {
    Admit = "admit" => "Use it if the pod can reach no better one, with a warning",
    Hold = "hold" => "Treat it as unable to run the images",
});

choices!(BypassResponse {
    Report = "report" => "Set a condition, emit an Event and count it",
    Delete = "delete" => "Also delete the pod",
});

choices!(FreeQuota {
    OnDelete = Self::OnDelete.name()
        => "As soon as Tollgate has deleted the pod, while it is still stopping",
    AfterGrace = Self::AfterGrace.name()
        => "When the pod has stopped, or 10 s after its grace period at the latest",
    OnStop = Self::OnStop.name() => "Only when the pod has stopped, however long that takes",
});
