// Package history reads and writes the revision history that capiguard keeps
// on owners: the objects that make Machines, such as MachineDeployments and
// KubeadmControlPlanes. It keeps one too on the rest of a cluster: its topology, class,
// templates, infrastructure, health checks, MachinePools and managed control plane.
//
// It keeps no value that may be a secret, only a stand-in for it.
//
// It works on JSON, so fields that it has never heard of survive, and it makes
// no API call. Cluster API's own kinds must be given in v1beta2. [Read] opens
// an object's history, [History.At] rebuilds a revision, [Compare] says what a
// change would do, and [Record] is what the admission webhook runs on each write.
package history
