//! Encodes data for a `<script>` element.

use base64::Engine;

use crate::coverage::index::container::Block;

/// Escapes the sequences in `json` that could close the element or open a comment in it.
pub fn escape_json(json: &str) -> String {
    json.replace("</", r"<\/").replace("<!", r"\u003c!")
}

/// Returns the JSON argument of `decompress` in `assets/common.js`.
pub fn encode_block(block: &Block) -> String {
    let engine = cfg_select! {
        any(target_arch = "x86_64", target_arch = "aarch64") => {
            base64::engine::Simd::standard(base64::engine::general_purpose::PAD)
        }
        _ => { base64::engine::general_purpose::STANDARD }
    };
    let mut json = String::with_capacity(block.compressed().len() / 3 * 4 + 32);
    json += &format!("[{},\"", block.size());
    engine.encode_string(block.compressed(), &mut json);
    json + "\"]"
}
