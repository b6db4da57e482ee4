"""Mutation testing with the C cases, which cargo-mutants cannot run itself."""
