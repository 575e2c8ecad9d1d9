"""Karmada's dependencies distributor, binding status and policy preemption controllers."""
