//! What is known of a setting, and the macro that declares them all.

use crate::{
    table::Values,
    value::{Syntax, Value},
};
use anyhow::Result;

/// A setting whose value is a `T`.
pub type Setting<T> = Declaration<Field<T>>;
/// A setting of any type, for code that handles settings as text. A `&Setting<T>` coerces to it.
pub type AnySetting = Declaration<dyn AnyField>;

pub struct Declaration<F: ?Sized> {
    /// Without a prefix.
    pub name: &'static str,
    pub default: &'static str,
    pub group: &'static str,
    pub about: &'static str,
    pub(crate) field: F,
}

impl AnySetting {
    pub fn syntax(&self) -> Syntax {
        self.field.syntax()
    }

    /// What it is for, with its choices if it has any.
    pub fn description(&self) -> String {
        match self.syntax() {
            syntax @ (Syntax::OneOf(_) | Syntax::AnyOf { .. }) => {
                format!("{} ({})", self.about, syntax.describe())
            }
            _ => self.about.to_owned(),
        }
    }

    /// The description, with the default if there is one.
    pub fn help(&self) -> String {
        match self.default {
            "" => self.description(),
            default => format!("{} [default: {default}]", self.description()),
        }
    }
}

/// How a setting is parsed, and where [`Values`] keeps it.
pub struct Field<T> {
    pub(crate) parse: fn(&str) -> Result<T>,
    pub(crate) get: fn(&Values) -> &T,
    pub(crate) get_mut: fn(&mut Values) -> &mut T,
}

/// What can be done with a [`Field`] without knowing its type.
pub trait AnyField {
    fn syntax(&self) -> Syntax;

    fn accepts(&self, text: &str) -> bool;

    /// Parses `text` into its field of `values`, and returns its normal spelling.
    fn store(&self, text: &str, values: &mut Values) -> Result<String>;

    fn copy(&self, from: &Values, to: &mut Values);
}

impl<T: Value> AnyField for Field<T> {
    fn syntax(&self) -> Syntax {
        T::syntax()
    }

    fn accepts(&self, text: &str) -> bool {
        (self.parse)(text).is_ok()
    }

    fn store(&self, text: &str, values: &mut Values) -> Result<String> {
        let field = (self.get_mut)(values);
        *field = (self.parse)(text)?;
        Ok(field.spelling(text))
    }

    fn copy(&self, from: &Values, to: &mut Values) {
        (self.get_mut)(to).clone_from((self.get)(from));
    }
}

/// Takes groups of lines of the form `NAME: Type [limits] = "default", "description";`. Numbers
/// have limits, and other types do not.
macro_rules! declare_settings {
    ($($group:literal {
        $($name:ident: $type:ty $([$limits:expr])? = $default:literal, $about:literal;)*
    })*) => {
        $($(#[doc = $about]
        pub const $name: &$crate::Setting<$type> = &$crate::Setting {
            name: stringify!($name),
            default: $default,
            group: $group,
            about: $about,
            field: $crate::declaration::Field {
                parse: |text| <$type as $crate::value::Value>::parse(text, { $($limits)? }),
                get: |values| &values.$name,
                get_mut: |values| &mut values.$name,
            },
        };)*)*

        pub const ALL: &[&$crate::AnySetting] = &[$($($name,)*)*];

        /// The parsed value of every setting.
        #[doc(hidden)]
        #[derive(Clone)]
        #[allow(non_snake_case)]
        pub struct Values {
            $($($name: $type,)*)*
        }

        impl Values {
            pub(crate) fn parse_defaults() -> anyhow::Result<Self> {
                Ok(Self { $($($name: ($name.field.parse)($default)?,)*)* })
            }
        }
    };
}

pub(crate) use declare_settings;
