package doctor

import (
	"context"

	"github.com/capiguard/capiguard/internal/install"
	"github.com/capiguard/capiguard/internal/install/ping"
)

func (d doctor) checkLeader(ctx context.Context, server ping.Server) Check {
	const name = "leader"
	if server.LeaseNamespace == "" {
		return passed(name, "the server holds no election, and writes conditions itself")
	}
	lease := "the Lease " + server.LeaseNamespace + "/" + install.Name
	switch leading, err := install.HasLeader(ctx, d.client, server.LeaseNamespace, d.now); {
	case err != nil:
		return unchecked(name, err)
	case !leading:
		return failed(name, "no replica holds "+lease+", so our conditions are frozen")
	default:
		return passed(name, "a replica holds "+lease)
	}
}
