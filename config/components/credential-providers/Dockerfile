# Adds plugins to Tollgate's image. The build context is a folder that holds nothing but them. The
# image has no shell, so they must be programs and not scripts.
ARG TOLLGATE_IMAGE
FROM ${TOLLGATE_IMAGE}
COPY --chmod=755 . /plugins/
