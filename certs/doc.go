// Package certs looks after the webhook server's certificate. It loads and
// reloads the pair that cert-manager mounts, and issues one for local runs.
package certs
