DEFINE owner = SHOP
PROMPT Creating the shop's jobs
ALTER SESSION SET NLS_DATE_FORMAT = 'DD.MM.YYYY';

/* In the style of Toad. */
BEGIN
  SYS.DBMS_SCHEDULER.DROP_JOB(job_name => '&owner..NIGHTLY');
END;
/
BEGIN
  SYS.DBMS_SCHEDULER.CREATE_JOB
    (  job_name        => 'SHOP.NIGHTLY'
      ,start_date      => TO_TIMESTAMP_TZ('2020/03/01 02:00:00.000000 ASIA/TOKYO','yyyy/mm/dd hh24:mi:ss.ff tzr')
      ,repeat_interval => 'FREQ=YEARLY;BYDATE=0301'
      ,end_date        => NULL
      ,job_class       => 'DEFAULT_JOB_CLASS'
      ,job_type        => 'PLSQL_BLOCK'
      ,job_action      => q'[begin record_entry('nightly'); end;]'
      ,comments        => 'The shop''s ' || 'totals'
    );
  SYS.DBMS_SCHEDULER.SET_ATTRIBUTE(name => 'SHOP.NIGHTLY', attribute => 'LOGGING_LEVEL', value => SYS.DBMS_SCHEDULER.LOGGING_OFF);
  SYS.DBMS_SCHEDULER.SET_ATTRIBUTE(name => 'SHOP.NIGHTLY', attribute => 'RESTART_ON_FAILURE', value => TRUE);
  SYS.DBMS_SCHEDULER.SET_ATTRIBUTE('SHOP.NIGHTLY', 'MAX_RUN_DURATION', TO_DSINTERVAL('+000 01:30:00'));
  SYS.DBMS_SCHEDULER.SET_ATTRIBUTE_NULL(name => 'SHOP.NIGHTLY', attribute => 'MAX_FAILURES');
  SYS.DBMS_SCHEDULER.ENABLE(name => 'SHOP.NIGHTLY', commit_semantics => 'STOP_ON_FIRST_ERROR');
END;
/

-- In the style of DBMS_METADATA.
BEGIN
dbms_scheduler.create_schedule('"MONTH_END"',
TO_TIMESTAMP_TZ('05-JUL-2021 06.30.00.125000000 PM -07:00','DD-MON-RRRR HH.MI.SSXFF AM TZR','NLS_DATE_LANGUAGE=english'),
'FREQ=MONTHLY;BYMONTHDAY=-1', NULL, NULL);
dbms_scheduler.create_program('"RECORD"', 'STORED_PROCEDURE', 'RECORD_ENTRY', 1, FALSE, NULL);
dbms_scheduler.define_program_argument('"RECORD"', 1, 'P_ENTRY', 'VARCHAR2', 'default', out_argument => FALSE);
dbms_scheduler.enable('"RECORD"');
dbms_scheduler.create_job('"CLOSING"', program_name=>'"SHOP"."RECORD"', schedule_name=>'"MONTH_END"',
job_class=>'"SYS"."DEFAULT_JOB_CLASS"', job_style=>'REGULAR', enabled=>FALSE, auto_drop=>FALSE);
sys.dbms_scheduler.set_attribute('"CLOSING"','NLS_ENV','NLS_LANGUAGE=''AMERICAN''');
COMMIT;
END;
EXEC dbms_scheduler.set_job_argument_value('closing', -
  'p_entry', 'closing')

DECLARE
  c_name CONSTANT VARCHAR2(30) := 'ONCE';
  v_count NUMBER;
BEGIN
  BEGIN dbms_scheduler.stop_job(c_name); EXCEPTION WHEN OTHERS THEN NULL; END;
  FOR r IN (SELECT job_name FROM all_scheduler_jobs WHERE owner = 'SHOP' AND job_name LIKE 'OLD%') LOOP
    dbms_scheduler.drop_job(r.job_name, force => TRUE);
  END LOOP;
  SELECT COUNT(*) INTO v_count FROM user_scheduler_jobs j WHERE j.job_name = c_name;
  IF v_count = 0 THEN
    dbms_scheduler.create_job(c_name, 'PLSQL_BLOCK', 'record_entry(''once'');',
      start_date => SYSTIMESTAMP - INTERVAL '1' MINUTE, enabled => TRUE, auto_drop => FALSE);
  ELSE
    dbms_output.put_line(c_name || ' exists');
  END IF;
END;
/

DECLARE
  x NUMBER;
BEGIN
  SYS.DBMS_JOB.SUBMIT(job => x, what => 'record_entry(''legacy'');',
    next_date => TRUNC(SYSDATE) + 2 + 3/24, interval => 'TRUNC(SYSDATE) + 1 + 3/24', no_parse => FALSE);
  SYS.DBMS_JOB.BROKEN(x, TRUE);
  COMMIT;
END;
/
EXIT
