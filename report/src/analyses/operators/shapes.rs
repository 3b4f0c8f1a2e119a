//! The sizes and the arithmetic of matrix products and attention, from their inputs' shapes.

use rocsys_trace_schema::{Slice, Value};
use serde::{Deserialize, Serialize};

/// Where an operator has the inputs that tell its sizes.
#[derive(Clone, Copy)]
pub(super) enum Signature {
    /// The position of the first matrix. An input before it is added to the product.
    Product { first: usize },
    /// The position of the query, which follows the gradient in the backward pass.
    Attention { query: usize, heads_first: bool },
}

impl Signature {
    pub(super) fn of(name: &str) -> Option<Self> {
        let name = name.strip_prefix("aten::")?.trim_matches('_');
        let query = usize::from(name.ends_with("_backward"));
        Some(match name {
            "mm" | "bmm" | "int_mm" | "scaled_mm" | "scaled_mm_v2" => Self::Product { first: 0 },
            "addmm" | "baddbmm" | "addbmm" | "addmm_activation" => Self::Product { first: 1 },
            "flash_attention_forward"
            | "flash_attention_backward"
            | "efficient_attention_forward"
            | "efficient_attention_backward" => Self::Attention { query, heads_first: false },
            // The general one and its fallback have no kernel of their own.
            _ if name.starts_with("scaled_dot_product_") && !name.contains("product_attention") => {
                Self::Attention { query, heads_first: true }
            }
            _ => return None,
        })
    }

    pub(super) fn sizes(self, slice: &Slice) -> Option<(Sizes, String)> {
        let shapes: Vec<serde_json::Value> = serde_json::from_str(text(slice, "shapes")?).ok()?;
        let shape = |at: usize| -> Option<Vec<u64>> {
            shapes.get(at)?.as_array()?.iter().map(serde_json::Value::as_u64).collect()
        };
        let (Self::Product { first } | Self::Attention { query: first, .. }) = self;
        let (a, b) = (shape(first)?, shape(first + 1)?);
        let sizes = match (self, &a[..], &b[..]) {
            (Self::Product { .. }, &[ref batch @ .., m, k], &[.., inner, n]) if inner == k => {
                let batch = product(batch)?;
                Sizes::Product { m, n, k, batch, has_bias: first > 0 }
            }
            (
                Self::Attention { heads_first, .. },
                &[batch, x, y, head_size],
                &[_, key_x, key_y, _],
            ) => {
                let (heads, queries, keys) =
                    if heads_first { (x, y, key_y) } else { (y, x, key_x) };
                let value_size = *shape(first + 2)?.last()?;
                let (causal, is_backward) = (is_causal(slice), first > 0);
                Sizes::Attention {
                    batch,
                    heads,
                    queries,
                    keys,
                    head_size,
                    value_size,
                    causal,
                    is_backward,
                }
            }
            _ => return None,
        };
        let dtype = text(slice, "dtypes").and_then(|all| all.split(',').nth(first));
        Some((sizes, dtype.unwrap_or_default().trim().trim_start_matches("c10::").to_owned()))
    }
}

pub(super) fn text<'a>(slice: &'a Slice, name: &str) -> Option<&'a str> {
    match slice.value(name)? {
        Value::Text(text) => Some(text),
        _ => None,
    }
}

/// Among the values of the inputs, `is_causal` is the flag that follows the rate of dropout.
fn is_causal(slice: &Slice) -> Option<bool> {
    if let Some(causal) = slice.number("causal") {
        return Some(causal != 0);
    }
    let inputs: Vec<String> = serde_json::from_str(text(slice, "inputs")?).ok()?;
    let after_dropout = inputs.iter().skip_while(|it| !it.contains('.'));
    let flag = after_dropout.filter(|it| ["True", "False"].contains(&it.as_str()));
    let is_masked_by_number = slice.name.starts_with("aten::_efficient");
    flag.map(|it| it == "True").find(|_| !is_masked_by_number)
}

fn product(factors: &[u64]) -> Option<u64> {
    factors.iter().try_fold(1u64, |all, &factor| all.checked_mul(factor))
}

/// The field names are JSON keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(untagged)]
pub(crate) enum Sizes {
    Product {
        m: u64,
        n: u64,
        k: u64,
        batch: u64,
        #[serde(skip)]
        has_bias: bool,
    },
    Attention {
        batch: u64,
        heads: u64,
        queries: u64,
        keys: u64,
        head_size: u64,
        value_size: u64,
        /// `None` if the trace does not say.
        causal: Option<bool>,
        #[serde(skip)]
        is_backward: bool,
    },
}

/// [`Sizes`] in the result of a rank, which needs the fields that the JSON leaves out.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Sizes")]
pub(super) enum StoredSizes {
    Product {
        m: u64,
        n: u64,
        k: u64,
        batch: u64,
        has_bias: bool,
    },
    Attention {
        batch: u64,
        heads: u64,
        queries: u64,
        keys: u64,
        head_size: u64,
        value_size: u64,
        causal: Option<bool>,
        is_backward: bool,
    },
}

impl Sizes {
    /// A causal mask saves half. The backward pass of attention has five products, and not two.
    pub(super) fn flops(self) -> Option<u64> {
        match self {
            Self::Product { m, n, k, batch, has_bias } => {
                product(&[batch, m, n, k.checked_mul(2)?.checked_add(has_bias.into())?])
            }
            Self::Attention {
                batch,
                heads,
                queries,
                keys,
                head_size,
                value_size,
                causal,
                is_backward,
            } => {
                let [by_key, by_value] = if is_backward { [6, 4] } else { [2, 2] };
                let each = head_size
                    .checked_mul(by_key)?
                    .checked_add(value_size.checked_mul(by_value)?)?;
                let all = product(&[batch, heads, queries, keys, each])?;
                Some(if causal == Some(true) && queries == keys { all / 2 } else { all })
            }
        }
    }
}

/// What [`peaks`](crate::peaks) calls a type of PyTorch's.
pub(super) fn format_of(dtype: &str) -> Option<&'static str> {
    Some(match dtype.to_ascii_lowercase().as_str() {
        "double" | "float64" => "F64",
        "float" | "float32" => "F32",
        "half" | "float16" => "F16",
        "bfloat16" => "BF16",
        "signed char" | "int8" => "I8",
        other if other.starts_with("float8") => "F8",
        _ => return None,
    })
}
