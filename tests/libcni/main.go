// Command libcni sends one verb through the real libcni, as a container runtime does. The packaged
// cnitool predates GC and STATUS.
//
//	libcni CONFLIST CACHE_DIR add|check|del CONTAINER NETNS
//	libcni CONFLIST CACHE_DIR gc [VALID_CONTAINER...]
//	libcni CONFLIST CACHE_DIR status|validate
//
// Plugins are looked for in CNI_PATH. A plugin's error is printed as its JSON.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
)

const ifName = "eth0"

var errUsage = errors.New("usage: libcni CONFLIST CACHE_DIR VERB [ARGUMENT...]")

func run(file, cacheDir, verb string, args []string) error {
	list, err := libcni.NetworkConfFromFile(file)
	if err != nil {
		return err
	}
	ctx := context.Background()
	cni := libcni.NewCNIConfigWithCacheDir(filepath.SplitList(os.Getenv("CNI_PATH")), cacheDir, nil)

	switch verb {
	case "status":
		return cni.GetStatusNetworkList(ctx, list)
	case "validate":
		_, err := cni.ValidateNetworkList(ctx, list)
		return err
	case "gc":
		// With no valid container the slice stays nil and is sent as null, as CRI-O sends it.
		var valid []types.GCAttachment
		for _, id := range args {
			valid = append(valid, types.GCAttachment{ContainerID: id, IfName: ifName})
		}
		return cni.GCNetworkList(ctx, list, &libcni.GCArgs{ValidAttachments: valid})
	}

	if len(args) != 2 {
		return errUsage
	}
	attachment := &libcni.RuntimeConf{ContainerID: args[0], NetNS: args[1], IfName: ifName}
	switch verb {
	case "add":
		result, err := cni.AddNetworkList(ctx, list, attachment)
		if err != nil {
			return err
		}
		return result.Print()
	case "check":
		return cni.CheckNetworkList(ctx, list, attachment)
	case "del":
		return cni.DelNetworkList(ctx, list, attachment)
	}
	return errUsage
}

func main() {
	err := errUsage
	if len(os.Args) >= 4 {
		err = run(os.Args[1], os.Args[2], os.Args[3], os.Args[4:])
	}
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, err)
	var refusal *types.Error
	if errors.As(err, &refusal) {
		_ = refusal.Print()
	}
	os.Exit(1)
}
