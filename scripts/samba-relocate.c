/*
 * A module for "preload modules" in smb.conf. It tells an unpacked smbd where its
 * other modules are, for which Samba has a function but no option or variable.
 */

#include <stdint.h>
#include <stdlib.h>

const char *set_dyn_MODULESDIR(const char *folder);

/* Returns an NT status: success, or else "unsuccessful". */
uint32_t samba_init_module(void *memory_context)
{
	const char *folder = getenv("SAMBA_MODULES_DIR");

	(void)memory_context;
	return folder && set_dyn_MODULESDIR(folder) ? 0 : 0xC0000001;
}
