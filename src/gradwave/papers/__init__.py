"""The studies behind `gradwave reproduce`. Each runs its experiments and hands the tables to the analysis."""
