package server

import (
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/capiguard/capiguard/internal/install/ping"
	"github.com/capiguard/capiguard/internal/install/version"
)

// describe is what the server tells doctor, which could only guess it from manifests.
func (o *options) describe(self authenticationv1.UserInfo) ping.Server {
	server := ping.Server{Version: version.String(), Mode: string(o.mode), Account: self.Username, Groups: self.Groups, IgnoreDenialsFrom: o.ignoreDenialsFrom}
	if o.leaderElect {
		server.LeaseNamespace = o.leaseNamespace
	}
	return server
}
