//! A parsed pipeline prints as text that parses to the same passes.

#![no_main]

use litguard::internals::llvm::option_table::OptionTable;
use litguard::internals::mlir::pass_pipeline::Pipeline;

libfuzzer_sys::fuzz_target!(|text: &str| {
    OptionTable::parse(text);
    if let Ok(pipeline) = Pipeline::parse_llvm(text) {
        pipeline.to_args();
    }
    if let Ok(pipeline) = Pipeline::parse_mlir(text)
        && let Some(pass) = pipeline.passes().first()
    {
        pipeline.split_options(pass);
        let printed = pipeline.to_text();
        assert_eq!(
            Pipeline::parse_mlir(&printed).map(|pipeline| pipeline.to_text()),
            Ok(printed)
        );
    }
});
