-- The columns that the stand-in admin and the trial use.
CREATE DATABASE xxl_job CHARACTER SET utf8mb4;
USE xxl_job;
CREATE TABLE xxl_job_group (
    id SERIAL, app_name VARCHAR(64), address_type INT, address_list TEXT
);
CREATE TABLE xxl_job_registry (
    registry_group VARCHAR(50), registry_key VARCHAR(64), registry_value VARCHAR(255), update_time DATETIME,
    PRIMARY KEY (registry_group, registry_key, registry_value)
);
CREATE TABLE xxl_job_info (
    id SERIAL, job_group INT, schedule_conf TEXT, executor_param TEXT, trigger_status INT, trigger_next_time BIGINT,
    executor_route_strategy TEXT, executor_fail_retry_count INT
);
CREATE TABLE xxl_job_log (
    id SERIAL, job_group INT, job_id INT, executor_address VARCHAR(255),
    trigger_time DATETIME, trigger_code INT, trigger_msg TEXT, handle_code INT, handle_msg TEXT,
    executor_fail_retry_count INT, KEY (handle_code), KEY (job_id)
)
