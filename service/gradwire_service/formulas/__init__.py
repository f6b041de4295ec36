"""The mathematics, written once over symbolic values that each backend compiles."""
