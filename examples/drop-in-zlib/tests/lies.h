/* The caller picks a lie by putting it in data_type, which goes to the domain with each request. */
enum lie {
    HONEST = 1000, CRASH, HANG, SHORT_REPLY, MADE_TOO_MUCH, USED_TOO_MUCH, NO_SUCH_STATUS, NO_SUCH_MESSAGE, NO_STREAM,
    NO_PROGRESS, WILD_DATA_TYPE, LONG_NAME, ENDLESS_NAME, LONG_EXTRA, GROWING_WINDOW, LIES,
};
