"""The CPU back end. It loads LLVM only when the first plan is compiled."""
