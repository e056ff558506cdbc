package dataflow

import "github.com/headrace/headrace/checkpoint"

func NewMemoryStore() checkpoint.Store { return newMemoryStore() }
