/* drover-serve as an app. Its command is a bare name, which always means the program beside drover's others,
 * so that a saved app stays valid when those move. */
#pragma once

#define FILE_SERVER_PROGRAM "drover-serve"
/* The port follows. */
#define FILE_SERVER_NAME_PREFIX "static-page-server-"
#define FILE_SERVER_DEFAULT_PORT "8080"
