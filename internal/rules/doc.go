// Package rules judges whether the objects of a cluster fit together.
// Each clone can be admissible while the cluster is broken: a reference names
// nothing, two Clusters share a control plane, workers are ahead of it.
//
// [Review] judges a change, [Write] one write at admission, and [Cluster] a
// cluster as it stands. All three run the same rules, one to a file, which
// docs/rules.md describes. The package makes no API call: a rule asks a
// [Reader] for just the evidence that it needs, and is skipped and named if
// the Reader cannot tell.
package rules
