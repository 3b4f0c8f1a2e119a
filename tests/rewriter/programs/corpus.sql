create table t(id integer primary key, name text, value real);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 300)
insert into t select i, printf('row%03d', i * 37 % 101), i / 7.0 from n;
create index by_name on t(name);
select name, count(*), round(sum(value), 3) from t group by name having count(*) > 2 order by 3 desc limit 5;
select a.id, rank() over (order by b.value) from t a join t b on a.name = b.name where a.id < 4;
select json_group_array(upper(name)) from t where name like 'row00%' and id < 100;
